about: >-
  The first attempt writes the message and fails, so the agent says "off" from then on. Only an
  attempt that sees its wait out moves db.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sbd, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: fence_half_done, host: h4, for: 11s}
  - {at: 5s, do: pause_host, host: h4}
until: 26s
