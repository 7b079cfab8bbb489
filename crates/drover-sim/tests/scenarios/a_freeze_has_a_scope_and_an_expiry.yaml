about: >-
  A frozen instance and a frozen host restart nothing. One freeze runs out although the clock
  steps, and the other shows.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: web
    topology: flex
    replicas: 3
    placement: {hosts: [h1, h2, h3]}
    status: {hosts: [h1, h2, h3]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: {command: {freeze_scope: {scope: {instance: {service: web, number: 0}}, lasting: 6s}}}}
  - {at: 2s, do: {command: {freeze_scope: {scope: {host: h2}, why: new cables}}}}
  - {at: 3s, do: {step_clock: {days: 1}}}
  - {at: 4s, do: crash_service}
until: 12s
