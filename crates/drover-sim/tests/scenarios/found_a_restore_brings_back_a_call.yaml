about: >-
  The backup holds the call that unfences h3, which has run by the time of the restore. That same
  call once ran a second time.
seed: 3
hosts: {h1: witness, h2: agent, h3: agent}
specs:
  - {kind: Host, name: h3, fence: [{agent: fence_scsi, timeout: 10s}]}
  - {kind: Service, name: db, placement: {hosts: [h3]}, resources: [{name: data, ocf: {agent: "sim:disk"}}]}
script:
  - {at: 644ms, do: backup}
  - {at: 800ms, do: restore, host: h1}
until: 5s
