about: >-
  The test system stops before the live one takes the last host. The probe starts by its host's
  initial attribute, stops when that is unset, and returns when it is set again.
hosts: {h0: witness, h1: agent, h2: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Host, name: h2, fence: [{agent: fence_sim}], initial_attributes: {reboot: {pingd: "100"}}}
  - {kind: Service, name: live, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: test, strict: true, placement: {avoids: [live]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: probe, strict: true, placement: {where: pingd > 0 and host != h1}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: destroy, host: h1}
  - {at: 12s, do: {command: {attribute: {host: h2, name: pingd, lifetime: reboot}}}}
  - {at: 15s, do: {command: {attribute: {host: h2, name: pingd, value: "1", lifetime: reboot}}}}
until: 18s
