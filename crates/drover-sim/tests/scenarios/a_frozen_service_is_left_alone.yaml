about: >-
  A frozen service dies, and later its host does. Nothing is restarted or fenced until the thaw.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 3s, do: {command: {freeze: {service: db}}}}
  - {at: 5s, do: crash_service}
  - {at: 20s, do: power_off, host: h2}
  - {at: 40s, do: {command: {thaw: {service: db}}}}
until: 55s
