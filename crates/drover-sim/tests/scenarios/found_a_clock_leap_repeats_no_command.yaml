about: >-
  The leader's wall clock leaps a year ahead while a command awaits its answer. The old jobs once
  expired at that, so the command's retry ran it a second time.
seed: 7
hosts: {h1: control, h5: agent}
specs:
  - {kind: Service, name: s1, topology: flex, replicas: 2, resources: &disk [{name: data, ocf: {agent: 'sim:disk'}}]}
  - {kind: Service, name: s2, topology: flex, resources: *disk}
script:
  - {at: 9s, do: {watch_lags: 3887ms}}
  - {at: 13s, do: {command: {restart: {service: s1}}}}
  - {at: 14s, do: {command: {restart: {service: s2}}}}
  - {at: 14s, when: stop, do: pause_host, host: actor}
  - {at: 30s, do: {step_clock: {days: 400}}, host: holder}
until: 42s
heal: true
