import assert from "node:assert/strict";
import test from "node:test";
import { format, total } from "./basket.mjs";

test("each item counts as often as it was taken", () => {
  assert.equal(total([{ cents: 250, count: 2 }]), 500);
});

test("a price has two decimals", () => {
  assert.equal(format(500), "€5.00");
});
