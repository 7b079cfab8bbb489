about: A move takes the other member along, and so does a member that cannot start.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: cache, groups: [pair], resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: web, placement: {hosts: [h1, h2, h3]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Group, name: pair, rule: together, level: host, members: [web]}
script:
  - {at: 3s, do: {command: {move: {service: web, to: h3}}}}
  - {at: 6s, do: {driver: {action: start, conduct: fail}}, host: h3, service: cache}
  - {at: 6s, do: crash_service, host: h3, service: cache}
until: 15s
