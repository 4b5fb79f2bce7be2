// Lists the tools and makes the calls given on standard input, with an official TypeScript client.
import { json } from "node:stream/consumers";

const given = await json(process.stdin);
const current = given.package === "client";
const paths = current ? ["client", "client/stdio"] : ["index", "streamableHttp", "stdio"].map((m) => `sdk/client/${m}.js`);
const sdk = Object.assign({}, ...(await Promise.all(paths.map((path) => import(`@modelcontextprotocol/${path}`)))));

const { url, key } = given.server;
const transport = url
  ? new sdk.StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { authorization: `Bearer ${key}` } } })
  : new sdk.StdioClientTransport(given.server);
let version;
const setVersion = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (agreed) => setVersion?.((version = agreed)) ?? (version = agreed);

const client = new sdk.Client({ name: "test", version: "1" }, current ? { versionNegotiation: { mode: "auto" } } : {});
await client.connect(transport);
await client.listTools();
const results = [];
const linked = [];
for (const [name, args] of given.calls) {
  results.push(await client.callTool({ name, arguments: args }));
  for (const { uri } of results.at(-1).content.filter((block) => block.type === "resource_link")) {
    linked.push(...(await client.readResource({ uri })).contents);
  }
}
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion?.() ?? version, results, linked }));
await client.close();
