about: >-
  Frozen services hold no lease, so they run on without a quorum. The thaw brings the leases back.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{watchdog: {device: /dev/watchdog, timeout: 2s}}]
specs:
  - {kind: Service, name: db, takeover: lease, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
  - {kind: Service, name: mail, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 3s, do: {command: {freeze_scope: {scope: cluster, why: upgrade}}}}
  - {at: 4s, do: pause_host, host: controls, for: 20s}
  - {at: 30s, do: {command: {thaw_scope: {scope: cluster}}}}
  - {at: 32s, do: cut, host: h4}
until: 55s
