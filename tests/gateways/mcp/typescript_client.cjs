// Lists the tools and makes calls with the TypeScript SDK's client. It reads its job, and prints the results, as JSON.
const { readFileSync } = require("node:fs");
const { createRequire } = require("node:module");

const { beside, server, calls } = JSON.parse(readFileSync(0, "utf8"));
const sdk = (name) => createRequire(beside)(`@modelcontextprotocol/sdk/${name}.js`);

async function asTask(client, call) {
  for await (const message of client.experimental.tasks.callToolStream(call, undefined, { task: {} })) {
    if (message.type === "error") throw message.error;
    if (message.type === "result") return message.result;
  }
}

async function main() {
  const client = new (sdk("client/index").Client)({ name: "test", version: "1" });
  await client.connect(new (sdk("client/stdio").StdioClientTransport)(server));
  try {
    await client.listTools();
    const results = [];
    for (const call of calls) results.push(await (call.arguments.later ? asTask(client, call) : client.callTool(call)));
    console.log(JSON.stringify(results));
  } finally {
    await client.close();
  }
}

main();
