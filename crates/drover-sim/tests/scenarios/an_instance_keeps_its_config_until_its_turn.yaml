about: >-
  While a rollout is paused, an instance that restarts in place reads the config that it was granted.
  So none is left with the new one after a rollback.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Config, name: settings, data: {file: '1'}}
  - {kind: Service, name: web, topology: flex, replicas: 2, rollout: {healthy_for: 1s}, resources: [{name: server, process: {command: [serve]}, files: [{path: /etc/settings, content: {config: settings/file}}]}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Config, name: settings, data: {file: '2'}}]}}}}
  - {at: 1500ms, do: {command: {steer: {job: '1', steering: pause}}}}
  - {at: 3s, do: crash_service, host: h3}
  - {at: 4s, do: {command: {steer: {job: '1', steering: cancel}}}}
  - {at: 5s, do: {command: {rollback: {service: web}}}}
until: 8s
heal: true
