about: >-
  db gives back by policy. h2 returns and is lost again within the period, which moves nothing. Once it has
  been up for 20s db goes back to it, and the frozen web only after its thaw.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h2, h3], giveback_after: 20s}, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
  - {kind: Service, name: web, topology: flex, placement: {hosts: [h2, h3], giveback_after: 20s}, resources: [{name: server, process: {command: [serve]}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: power_off, host: h2}
  - {at: 15s, do: {command: {freeze: {service: web}}}}
  - {at: 25s, do: power_off, host: h2, for: 10s}
  - {at: 70s, do: {command: {thaw: {service: web}}}}
until: 100s
