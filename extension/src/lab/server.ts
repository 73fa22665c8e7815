/** Requests to the server extension. */
import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";

/** Where the person is working. `folder` decides the project. */
export interface Place {
  folder: string;
  notebook?: string;
}

export async function request<T>(server: ServerConnection.ISettings, op: string, place: Place, args: object) {
  // Polling must not count as activity, or an idle server would never be culled.
  const url = `${URLExt.join(server.baseUrl, "notebook-tools", op)}?no_track_activity=1`;
  const init = { method: "POST", body: JSON.stringify({ ...place, args }) };
  const response = await ServerConnection.makeRequest(url, init, server);
  const reply = await response.json().catch(() => ({
    error: "The Notebook Tools server extension does not answer. If it was just installed, restart JupyterLab.",
  }));
  if (!response.ok || reply.error) throw new Error(reply.error ?? reply.message);
  return reply.result as T;
}
