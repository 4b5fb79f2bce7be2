// An agent in TypeScript, on a client generated from the proto:
//   npm ci && npm run generate && node agent.ts MODEL QUESTION
import { randomUUID } from "node:crypto";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { ToolService } from "./gen/callwarden/v1/tools_pb.js";

const env = process.env;
const baseUrl = `http://${env.CALLWARDEN_ADDRESS ?? "127.0.0.1:50051"}`; // https:// beyond loopback
const warden = createClient(ToolService, createGrpcTransport({ baseUrl }));
const credential = { headers: { authorization: `Bearer ${env.CALLWARDEN_API_KEY}` } };

async function complete(request: object): Promise<string> {
  const response = await fetch(`${env.OPENAI_BASE_URL ?? "https://api.openai.com/v1"}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${env.OPENAI_API_KEY}`, "content-type": "application/json" },
    body: JSON.stringify(request),
  });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

async function ask(model: string, question: string): Promise<string> {
  const tools: object[] = [];
  let pageToken = "";
  do {
    const page = await warden.exportTools({ format: "openai", strict: true, pageToken }, credential);
    tools.push(...JSON.parse(page.toolsJson));
    pageToken = page.nextPageToken;
  } while (pageToken);

  const runId = randomUUID();
  const messages: object[] = [{ role: "user", content: question }];
  for (let turns = 0; turns < 10; turns++) {
    // The reply is handed over as text, so JavaScript never rounds a large integer in it.
    const replyJson = await complete({ model, messages, tools });
    const { turn } = await warden.runTurn({ format: "openai", replyJson, runId, requestId: randomUUID() }, credential);
    const said = JSON.parse(replyJson).choices[0].message;
    const answers = JSON.parse(turn!.messagesJson);
    if (!answers.length) return said.content;
    messages.push(said, ...answers);
  }
  return "No answer in ten turns.";
}

console.log(await ask(process.argv[2], process.argv[3]));
