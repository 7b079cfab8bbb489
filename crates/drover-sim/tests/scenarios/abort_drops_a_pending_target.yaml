about: >-
  A stop waits for a slow dependent, and is aborted. The service never stops, and its dependent
  returns.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
  - kind: Service
    name: web
    after: [db]
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: {driver: {action: stop, conduct: late}}, service: web}
  - {at: 3s, do: {command: {stop: {service: db}}}}
  - {at: 4s, do: {command: {abort: {service: db}}}}
until: 70s
