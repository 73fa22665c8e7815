// Builds the two committed bundles, the widget and the JupyterLab extension. With --check, builds nothing and fails
// if they were built from other sources: the bundler's output differs by directory, so outputs cannot be compared.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL(".", import.meta.url)));
const STAMP = "sources.sha256";

function hashOfSources() {
  const inside = (folder) => readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`);
  const paths = ["build.mjs", "package.json", "package-lock.json", "tsconfig.json", ...["src", "style"].flatMap(inside)]
    .map((path) => path.replaceAll("\\", "/"))
    .filter((path) => !path.includes("/.") && statSync(path).isFile());
  const hash = createHash("sha256");
  for (const path of paths.sort()) hash.update(`${path}\0`).update(readFileSync(path));
  return `${hash.digest("hex")}\n`;
}

async function build() {
  const esbuild = await import("esbuild");
  const common = { bundle: true, format: "esm", target: "es2022", minify: true, logLevel: "warning" };
  await esbuild.build({
    ...common,
    entryPoints: { widget: "src/widget.tsx", style: "style/index.css" },
    outdir: "../notebook_tools/jupyter/static",
    banner: { js: "/* Built from extension/. Includes Preact (MIT licence, (c) Jason Miller). */" },
  });
  await esbuild.build({ ...common, entryPoints: ["style/report.css"], outdir: "../notebook_tools/jupyter/static" });
  await esbuild.build({
    ...common,
    entryPoints: { index: "src/lab/index.ts", style: "style/index.css" },
    outdir: "lib",
    external: ["@jupyterlab/*", "@lumino/*"],
  });
  const builder = "node_modules/@jupyter/builder/lib/build-labextension.js";
  const core = "node_modules/@jupyterlab/core-meta/core.package.json";
  execFileSync(process.execPath, [builder, "--core-package-file", core, "."], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  writeFileSync(STAMP, hashOfSources());
}

if (!process.argv.includes("--check")) {
  await build();
} else if (readFileSync(STAMP, "utf8") !== hashOfSources()) {
  console.error("The committed bundles are stale. Run `npm run build` in extension/ and commit the result.");
  process.exit(1);
}
