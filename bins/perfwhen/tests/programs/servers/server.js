// An HTTP server on a unix socket. A request for /slow blocks its event loop.
const { pbkdf2Sync } = require("node:crypto");

require("node:http")
  .createServer((request, response) => {
    if (request.url === "/slow") pbkdf2Sync("password", "salt", 400000, 32, "sha256");
    response.end("ok\n");
  })
  .listen("socket");
