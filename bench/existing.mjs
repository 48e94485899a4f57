// Starts the existing Harness plugin outside Harness. It brings its own Codex.

/**
 * @typedef {Record<string, any>} Json
 * @typedef {{ stream(options: Json): AsyncIterable<Json>, release(id: string): unknown, stop(): unknown }} Adapter
 */

/** @param {string} modelProvider @param {Record<string, string | undefined>} env @returns {Promise<Adapter>} */
export async function startExisting(modelProvider, env) {
  const names = ['dsh-llm-codex-app-server', '@deepseek-ai/cordis', '@deepseek-ai/dsh-subprocess-local']
  const [plugin, cordis, subprocess] = await Promise.all(names.map(name => import(name)))
  const context = new cordis.Context()
  await context.plugin(subprocess.default)
  const settings = { ...plugin.Config({}), modelProvider, env }
  const runner = new plugin.CodexAppServerRunner({
    ...settings,
    spawn: (/** @type {Json} */ spec) => context.subprocess.spawn(spec),
  })
  const adapter = new plugin.CodexAppServerAdapter({
    ...settings,
    runner,
    resolveAttachments() {},
    onCleanupError: console.error,
  })
  return {
    stream: options => adapter.stream(options),
    release: id => adapter.disposeSession(id),
    stop: () => adapter.dispose(),
  }
}
