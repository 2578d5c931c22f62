import { format, total } from "./basket.mjs";

const text = format(total([{ cents: 250, count: 2 }]));
if (globalThis.document) document.getElementById("total").value = text;
