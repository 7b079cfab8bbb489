about: >-
  A config used as a file reloads its user. A config or a secret in the environment restarts it. A
  key that it does not use does nothing.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Config, name: app, data: {a: one, b: one}}
  - {kind: Secret, name: key, data: {c: one}}
  - kind: Service
    rollout: {healthy_for: 0s}
    name: web
    resources:
      - {name: server, files: [{path: /etc/a, content: {config: app/a}}], process: {command: [serve], reload_signal: HUP, env: {B: {config: app/b}, C: {secret: key/c}}}}
script:
  - {at: 2s, do: {command: {apply: {specs: [{kind: Config, name: app, data: {a: two, b: one}}]}}}}
  - {at: 3s, do: {command: {apply: {specs: [{kind: Config, name: app, data: {a: two, b: two}}]}}}}
  - {at: 4s, do: {command: {apply: {specs: [{kind: Secret, name: key, data: {c: one, d: new}}]}}}}
  - {at: 5s, do: {command: {apply: {specs: [{kind: Secret, name: key, data: {c: two}}]}}}}
until: 7s
