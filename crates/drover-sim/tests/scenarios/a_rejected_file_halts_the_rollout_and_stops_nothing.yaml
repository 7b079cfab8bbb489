about: >-
  The instance goes on with its old file, also after a crash. A mended one is taken.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Config, name: app, data: {file: one}}
  - {kind: Service, name: web, topology: flex, replicas: 2, rollout: {healthy_for: 1s}, resources: [{name: server, files: [{path: /etc/app, content: {config: app/file}, validate: [check, '{file}']}], process: {command: [serve, 'v1'], reload_signal: HUP}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Config, name: app, data: {file: broken}}]}}}}
  - {at: 3s, do: crash_service, host: h1}
  - {at: 5s, do: {command: {apply: {specs: [{kind: Config, name: app, data: {file: two}}]}}}}
until: 9s
heal: true
