about: >-
  Two control hosts are back from fences whose records are still open when the third is to be
  fenced. It once left no host that might lead.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs: [{kind: Cluster, fail_after: 10s, after_fence: stay_off}]
script:
  - {at: 8s, do: {command: {fence: {host: h2, confirm: false}}}}
  - {at: 8500ms, do: power_on, host: h2}
  - {at: 11s, do: {command: {fence: {host: h3, confirm: false}}}}
  - {at: 11500ms, do: power_on, host: h3}
  - {at: 15s, do: {command: {fence: {host: h1, confirm: false}}}}
until: 20s
heal: true
