about: >-
  h2 loses power as it hands web over. h3 is rebooted meanwhile, h2 is listed as pending, and
  it is rebooted when it is back.
hosts: {h1: control, h2: agent, h3: agent}
specs:
  - {kind: Service, name: web, topology: flex, resources: [{name: server, process: {command: [serve]}}], status: {hosts: [h2]}}
script:
  - {at: 1900ms, do: power_off, host: h2, for: 20s}
  - {at: 2s, do: {command: {tour: {hosts: [h2, h3], visit: {command: [reboot], reboot: true}}}}}
until: 32s
