// Reads a JSON list of simulations on standard input, and prints iam-simulate's verdict on each.
// That library is AGPL, so it is only ever run as a tool.

import { json } from "node:stream/consumers";
import { runSimulation } from "@cloud-copilot/iam-simulate";

const verdicts = [];
for (const { policies, action, resource, account, context } of await json(process.stdin)) {
  const principal = `arn:aws:iam::${account}:role/judged`;
  const result = await runSimulation(
    {
      request: { principal, action, resource: { resource, accountId: account }, contextVariables: context },
      identityPolicies: policies.map((policy, index) => ({ name: `${index}`, policy })),
      serviceControlPolicies: [],
      resourceControlPolicies: [],
    },
    {},
  );
  verdicts.push(result.overallResult ?? JSON.stringify(result.errors));
}
console.log(JSON.stringify(verdicts));
