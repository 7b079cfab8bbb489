about: >-
  The start gives up its lock, and the stop overtakes it.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 1s, do: {command: {stop: {service: db}}}}
  - {at: 2s, do: {driver: {action: start, conduct: hang}}}
  - {at: 2s, do: {command: {start: {service: db}}}}
  - {at: 3s, do: {command: {stop: {service: db}}}}
until: 5s
