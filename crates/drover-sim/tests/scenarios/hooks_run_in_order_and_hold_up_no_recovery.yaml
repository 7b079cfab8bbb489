about: >-
  A pre-hook that hangs delays no failover, and both failures are in the refusal. A host that is off is
  skipped, and the event hook hears of the fence and the failover.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, after_fence: stay_off}
  - {kind: Service, name: db, placement: {hosts: [h2, h3]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
  - {kind: Service, name: web, topology: span, resources: [{name: server, process: {command: [serve, v1]}}]}
  - {kind: Hook, name: a, phase: pre, 'on': [service.stop], command: [hang], timeout: 2s}
  - {kind: Hook, name: b, phase: pre, 'on': [service.stop], command: [fail], timeout: 2s}
  - {kind: Hook, name: c, phase: pre, 'on': [service.restart], command: [first], timeout: 2s, run_on: hosts}
  - {kind: Hook, name: d, phase: post, 'on': [service.restart], command: [fail], timeout: 2s}
  - {kind: Hook, name: e, phase: event, 'on': [host.fenced, service.failover], command: [page], timeout: 2s}
script:
  - {at: 1s, do: power_off, host: h2}
  - {at: 3s, do: {command: {stop: {service: db}}}}
  - {at: 7s, do: {submit: {operation: {restart: {service: web}}, dry_run: true}}}
  - {at: 8s, do: {command: {restart: {service: web}}}}
until: 10s
