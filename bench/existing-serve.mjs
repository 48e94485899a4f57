// The existing Harness plugin behind `generate` and `cancel`, as `serve` has them, for one request at a time.

import { createInterface } from 'node:readline'

import { startExisting } from './existing.mjs'

const { CODEX_HOME, HOME, CODEX_CA_CERTIFICATE, NO_PROXY } = process.env
const adapter = await startExisting('openai', { CODEX_HOME, HOME, CODEX_CA_CERTIFICATE, NO_PROXY })

/** @param {object} params @param {AbortSignal} signal */
async function generate(params, signal) {
  let finish
  try {
    for await (const chunk of adapter.stream({ ...params, signal })) {
      if (chunk.type === 'finish') finish = chunk
      else console.log(JSON.stringify({ chunk }))
    }
  } catch (error) {
    finish = { type: 'finish', reason: { failure: { message: String(error) } } }
  }
  // Only now has the plugin freed the session for its next request.
  console.log(JSON.stringify({ chunk: finish }))
}

let running = new AbortController()
for await (const line of createInterface(process.stdin)) {
  const { method, params } = JSON.parse(line)
  if (method === 'cancel') {
    running.abort()
  } else {
    running = new AbortController()
    void generate(params, running.signal)
  }
}
await adapter.stop()
