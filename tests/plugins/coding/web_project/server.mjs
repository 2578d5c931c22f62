import { readFile } from "node:fs/promises";
import { createServer } from "node:http";

createServer(async (request, response) => {
  const { pathname } = new URL(request.url, "http://localhost");
  const file = pathname === "/" ? "index.html" : pathname.slice(1);
  const type = file.endsWith(".mjs") ? "text/javascript" : "text/html";
  const body = await readFile(file).catch(() => null);
  response.writeHead(body ? 200 : 404, { "content-type": type }).end(body);
}).listen(process.argv[2], "127.0.0.1", () => console.log("listening"));
