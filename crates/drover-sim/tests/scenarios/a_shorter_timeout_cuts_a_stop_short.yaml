about: >-
  The stop gives up its locks to the apply, and the agent begins the stop anew.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, resources: [{name: server, timeout: {stop: 10m}, process: {command: [serve, 'v1']}}]}
script:
  - {at: 1s, do: {driver: {action: stop, conduct: hang}}, for: 1s}
  - {at: 1s, do: {command: {stop: {service: web}}}}
  - {at: 3s, do: {command: {apply: {specs: [{kind: Service, name: web, resources: [{name: server, timeout: {stop: 1s}, process: {command: [serve, 'v1']}}]}]}}}}
until: 7s
