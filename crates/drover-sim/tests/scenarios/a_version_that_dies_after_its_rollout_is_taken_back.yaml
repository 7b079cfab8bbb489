about: >-
  The only instance dies long after the job has ended. The first host gets the blame. When the
  second fails too, the instance goes back.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, resources: [{name: server, restarts: 1, process: {command: [serve, 'v1']}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, resources: [{name: server, restarts: 1, process: {command: [serve, 'dies:20s']}}]}]}}}}
until: 90s
heal: true
