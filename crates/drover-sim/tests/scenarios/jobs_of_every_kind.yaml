about: >-
  The test of leaders that crash at every write runs this.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
  - {kind: Service, name: web, topology: flex, replicas: 3, ok_to_stop: [check], rollout: {healthy_for: 0s, on_failure: rollback}, resources: [{name: server, process: {command: [serve, v1]}}]}
  - {kind: Hook, name: a, phase: pre, 'on': [spec.apply, service.move], command: [pass], timeout: 2s, run_on: hosts}
  - {kind: Hook, name: b, phase: post, 'on': [service.*], command: [pass], timeout: 2s}
  - {kind: Hook, name: c, phase: event, 'on': [config.changed], command: [pass], timeout: 2s}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 3, ok_to_stop: [check], rollout: {healthy_for: 0s, on_failure: rollback}, resources: [{name: server, process: {command: [serve, v2]}}]}]}}}}
  - {at: 1100ms, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 3, ok_to_stop: [check], rollout: {healthy_for: 0s, on_failure: rollback}, resources: [{name: server, process: {command: [serve, broken]}}]}]}}}}
  - {at: 1200ms, do: {command: {move: {service: db}}}}
  - {at: 1300ms, do: {command: {stop: {service: web}}}}
  - {at: 1400ms, do: {command: {steer: {job: '4', steering: cancel}}}}
  - {at: 6s, do: {command: {tour: {hosts: [h2], visit: {command: [reboot], reboot: true}}}}}
until: 20s
heal: true
