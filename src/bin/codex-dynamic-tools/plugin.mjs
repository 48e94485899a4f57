// Codex as a model provider for DeepSeek Harness. Written by `codex-dynamic-tools harness setup`, which overwrites it.
//
// This file only carries messages to and from `codex-dynamic-tools serve`, where every rule lives.

import { spawn } from 'node:child_process'
import { EventEmitter, on } from 'node:events'

/**
 * @typedef {{ route: string, command: string, args: string[] }} Config
 * @typedef {{ code: string, message: string }} Failure
 * @typedef {{ type: string, reason?: { kind: string, failure?: Failure } }} Chunk
 * @typedef {{ key: number, attachment: object }} ImageRequest
 * @typedef {{ id: number | null, chunk?: Chunk, image?: ImageRequest, result?: any, error?: Failure }} Line
 * @typedef {{ messages: readonly object[], sessionId?: string, purpose?: string, signal?: AbortSignal }} Options
 * @typedef {{ readImage(ref: object, signal?: AbortSignal): Promise<{ data: Uint8Array }> }} Attachments
 * @typedef {object} Context
 * @property {{ registerAdapter(routes: string[], adapter: object): unknown }} llm
 * @property {(service: 'attachments') => Attachments | undefined} get
 * @property {(event: 'session/disposed', listener: (session: { id: string }) => void) => unknown} on
 * @property {(start: () => () => unknown) => unknown} effect
 */

/** One `serve` process. */
class Serve {
  /** Each session's last request, which the next one is sent as a difference from. */
  sessions = /** @type {Map<string, { id: number, messages: readonly object[] }>} */ (new Map())
  /** Why the process is gone, once it is. */
  failure = /** @type {Failure | undefined} */ (undefined)
  #lines = new EventEmitter()
  #lastId = 0
  #child

  /** @param {Config} config */
  constructor({ command, args }) {
    this.#child = spawn(command, args, { stdio: ['pipe', 'pipe', 'inherit'], windowsHide: true })
    /** @type {string[]} */
    let pieces = []
    // Not `readline`, which also ends a line at U+2028.
    this.#child.stdout.setEncoding('utf8').on('data', (/** @type {string} */ data) => {
      const [first = '', ...rest] = data.split('\n')
      pieces.push(first)
      for (const next of rest) {
        this.#deliver(JSON.parse(pieces.join('')))
        pieces = [next]
      }
    })
    // A failed write is followed by 'close', which reports it.
    this.#child.stdin.on('error', () => {})
    this.#child.on('error', error => {
      this.#fail('CODEX_UNAVAILABLE', `${error.message}; run \`codex-dynamic-tools harness setup\` again`)
    })
    /** @type {Promise<void>} */
    this.closed = new Promise(resolve => {
      this.#child.on('close', (code, signal) =>
        resolve(this.#fail('TRANSPORT', `${command} ended (${signal ?? code})`)),
      )
    })
  }

  /** A line without an id could be about any request, so it goes to all. @param {Line} line */
  #deliver(line) {
    const ids = line.id === null ? this.#lines.eventNames().filter(name => name !== 'error') : [String(line.id)]
    for (const id of ids) this.#lines.emit(id, line)
  }

  /** @param {string} code @param {string} message */
  #fail(code, message) {
    this.failure ??= { code, message }
    this.#deliver({ id: null, error: this.failure })
  }

  /** @param {object} message */
  send(message) {
    // Two writes, since joining them would copy a whole history once more.
    this.#child.stdin.write(JSON.stringify(message))
    this.#child.stdin.write('\n')
  }

  /** @param {object} message @returns {{ id: number, lines: AsyncIterable<Line[]> }} */
  request(message) {
    const id = ++this.#lastId
    const lines = on(this.#lines.setMaxListeners(0), String(id))
    this.send({ id, ...message })
    return { id, lines }
  }

  /** @param {string} method @param {object} [params] @returns {Promise<any>} */
  async ask(method, params) {
    for await (const [line] of this.request({ method, params }).lines) {
      if (line?.error) throw Object.assign(new Error(line.error.message), { code: line.error.code })
      return line?.result
    }
  }

  close() {
    this.#child.stdin.end()
    return this.closed
  }
}

/** @param {Failure} failure @returns {Chunk} */
const failed = failure => ({
  type: 'finish',
  reason: { kind: failure.code === 'ABORTED' ? 'aborted' : 'error', failure },
})

/**
 * Sends only the messages that `serve` does not hold. Harness passes the same objects for earlier ones.
 * @param {Serve} serve @param {Options} options
 */
function generate(serve, options) {
  const { messages, sessionId, purpose } = options
  const session = purpose ? undefined : sessionId
  const held = session === undefined ? undefined : serve.sessions.get(session)
  const firstNew = messages.findIndex((message, index) => message !== held?.messages[index])
  const keep = firstNew < 0 ? messages.length : firstNew

  const params = { ...options, messages: messages.slice(keep), signal: undefined, toolHistory: undefined }
  const request = serve.request({ method: 'generate', base: held && { id: held.id, keep }, images: true, params })
  if (session !== undefined) serve.sessions.set(session, { id: request.id, messages: [...messages] })
  return request
}

/** @param {Context} ctx @param {ImageRequest} request @param {AbortSignal | undefined} signal */
async function readImage(ctx, { key, attachment }, signal) {
  try {
    const image = await ctx.get('attachments')?.readImage(attachment, signal)
    return { key, data: image && Buffer.from(image.data).toString('base64') }
  } catch (error) {
    return { key, error: error instanceof Error ? error.message : String(error) }
  }
}

export const name = 'codex-dynamic-tools'
export const inject = ['llm']

/** @param {Context} ctx @param {Config} config */
export function apply(ctx, config) {
  // Now, so that Codex starts while Harness is still booting.
  let current = new Serve(config)
  const connect = () => (current.failure ? (current = new Serve(config)) : current)

  /** @param {Options} options @returns {AsyncGenerator<Chunk>} */
  async function* stream(options) {
    const { signal, sessionId } = options
    if (signal?.aborted) return yield failed({ code: 'ABORTED', message: 'the step was cancelled' })
    const serve = connect()
    const { id, lines } = generate(serve, options)
    const cancel = () => serve.send({ method: 'cancel', params: { id } })
    // Removed with the stream: the signal also fires later, when a tool of this step is cancelled.
    signal?.addEventListener('abort', cancel)
    /** @type {Chunk | undefined} */
    let finish
    try {
      for await (const [{ chunk, image, error } = {}] of lines) {
        if (image) serve.send({ method: 'image', params: await readImage(ctx, image, signal) })
        finish = error ? failed(error) : chunk?.type === 'finish' ? chunk : undefined
        if (finish) break
        if (chunk) yield chunk
      }
    } finally {
      signal?.removeEventListener('abort', cancel)
      if (!finish) cancel()
    }
    if (finish?.reason?.failure?.code === 'PREFIX_LOST' && serve.sessions.delete(sessionId ?? ''))
      yield* stream(options)
    else if (finish) yield finish
  }

  /** @type {Map<string, object>} */
  const models = new Map()
  /** @param {string} provider @param {string} model */
  async function resolveModel(provider, model) {
    if (!models.has(model)) models.set(model, await connect().ask('model', { model }))
    return { provider, ...models.get(model) }
  }

  ctx.llm.registerAdapter([config.route], {
    providerInfo: (/** @type {string} */ id) => ({ id, name: 'Codex' }),
    providerRetryPolicy: () => undefined,
    imageRequestPricing: () => undefined,
    /**
     * Codex scales images itself.
     * @param {string} _route
     * @param {string} _model
     * @param {{ width: number, height: number, bytes: number }} ref
     */
    imageRequestTarget: (_route, _model, { width, height, bytes }) => ({ width, height, maxBytes: bytes }),
    /** @param {string} provider */
    listModels: async provider =>
      (await connect().ask('models')).map((/** @type {object} */ model) => ({ provider, ...model })),
    resolveModel,
    /** @param {string} provider @param {string} model */
    prepareCall: async (provider, model) => ({ model: await resolveModel(provider, model), stream }),
    stream,
  })
  ctx.on('session/disposed', ({ id }) => {
    if (current.sessions.delete(id)) current.send({ method: 'release', params: { sessionId: id } })
  })
  ctx.effect(() => () => current.close())
}
