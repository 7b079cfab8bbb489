about: >-
  s0 is deleted and applied again while h2 is paused in its probe. h2 probes again. It once never
  answered, so s0 never started.
seed: 2
hosts: {"h1":"control","h2":"control","h3":"control","h5":"agent"}
external_store: true
specs:
  - {"capacity":{"slots":"3"},"fence":[{"agent":"fence_sim","timeout":"10s"}],"kind":"Host","name":"h5"}
  - {"kind":"Service","name":"s0","resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}},{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","0"]},"timeout":{"start":"6s","stop":"6s"}}]}
script:
  - {"at":"0s","do":"start_by_hand","host":"h5","service":"s0"}
  - {"at":"23437ms","do":"pause_host","for":"11374ms","host":"controls"}
  - {"at":"27s","do":"pause_host","for":"2878ms","when":"stop"}
  - {"at":"28s","do":"pause_host","host":"actor","when":"stop"}
  - {"at":"34s","do":{"command":{"delete":{"specs":[{"kind":"service","name":"s0"}]}}}}
  - {"at":"35s","do":{"command":{"apply":{"specs":[{"kind":"Service","name":"s0","needs":{"slots":"1"},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"stop_failure":"fence"}]}}}}
  - {"at":"37s","do":"pause_host","for":"2709ms","host":"leader"}
  - {"at":"38s","do":{"command":{"apply":{"specs":[{"kind":"Service","name":"s0","resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}]}]}}}}
  - {"at":"39s","do":"pause_host","host":"h2"}
until: "42s"
heal: true
