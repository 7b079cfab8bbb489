about: >-
  A slow write of the orders of h1 succeeds after a later one has failed. The later one is tried
  again. It once was not, and s0 never started.
seed: 3
hosts: {"h1":"control","h2":"control","h3":"control","h4":"agent"}
specs:
  - {"capacity":{"slots":"9"},"kind":"Host","name":"h4"}
  - {"kind":"Service","name":"s0","resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","1"]},"timeout":{"start":"6s","stop":"6s"}}]}
  - {"kind":"Service","name":"s1","needs":{"slots":"1"},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}]}
script:
  - {"at":"0s","do":"cut","for":"7301ms","host":"h3","peer":"h3"}
  - {"at":"0s","do":"compact_watch","for":"26018ms","host":"actor","when":"beat"}
  - {"at":"0s","do":"compact_watch","host":"actor","when":"stop"}
  - {"at":"750ms","do":"cut","host":"h3","peer":"h1"}
  - {"at":"797ms","do":"compact_watch","for":"3986ms","host":"h1"}
  - {"at":"1s","do":"cut","for":"8449ms","host":"controls","peer":"h2"}
  - {"at":"7s","do":{"store_slow":"2293ms"},"for":"24948ms"}
  - {"at":"7370ms","do":{"store_slow":"18044ms"},"for":"16841ms"}
  - {"at":"7s","do":{"disk_slow":"4s"},"for":"2978ms","host":"actor","when":"stop"}
  - {"at":"19s","do":{"command":{"delete":{"specs":[{"kind":"service","name":"s1"}]}}}}
  - {"at":"27s","do":{"command":{"apply":{"specs":[{"kind":"Service","name":"s0","resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"takeover":"lease"}]}}},"when":"orders"}
  - {"at":"34s","do":"disk_full","for":"671ms","host":"addressee","when":"remember"}
until: "42s"
heal: true
