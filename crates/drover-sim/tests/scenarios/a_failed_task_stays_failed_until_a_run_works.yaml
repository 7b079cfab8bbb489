about: >-
  A run that fails restarts nothing and moves nothing. Neither a move nor a restart hides it: backup
  ends degraded, and only a run that works mends report.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: backup, status: {hosts: [h1]}, resources: [{name: dump, task: {command: [dump], every: 5s}}]}
  - {kind: Service, name: report, status: {hosts: [h1]}, resources: [{name: mail, task: {command: [mail], every: 5s}}]}
script:
  - {at: 1s, do: runs_fail, host: h1, for: 25s}
  - {at: 32s, do: runs_fail, service: backup}
  - {at: 38s, do: {command: {move: {service: backup, to: h2}}}}
  - {at: 40s, do: {command: {restart: {service: backup}}}}
until: 42s
