about: A daemon that is paused in the middle of a turn ends that turn before it takes new orders.
seed: 1
hosts: {"h2":"control","h4":"control","h5":"control"}
specs:
  - {"hold_for":"15s","kind":"Cluster","lease":"3s","restart_grace":"12s","retry_after":"20s"}
  - {"capacity":{"slots":"9"},"fence":[{"agent":"fence_sim","timeout":"10s"}],"kind":"Host","labels":{"tier":"db"},"name":"h2"}
  - {"kind":"Service","name":"s0","placement":{"labels":{"tier":"db"}},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","0"]},"timeout":{"start":"6s","stop":"6s"}}],"takeover":"lease"}
  - {"kind":"Service","name":"s1","resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","2"]},"timeout":{"start":"6s","stop":"6s"}}],"topology":"span"}
  - {"after":["s1"],"kind":"Service","name":"s2","resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"topology":"span"}
script:
  - {"at":"1s","do":{"delay":"4372ms"},"when":"stop"}
  - {"at":"3s","do":"pause_host","for":"3230ms","host":"controls","when":"votes"}
  - {"at":"13s","do":"pause_daemon","for":"2656ms","host":"addressee","when":"start"}
  - {"at":"14s","do":"pause_daemon","for":"2527ms","host":"leader","when":"commit"}
  - {"at":"19s","do":"pause_daemon","host":"actor","when":"stop"}
  - {"at":"23912ms","do":{"command":{"stop":{"service":"s2"}}}}
  - {"at":"33s","do":"pause_daemon"}
until: "42s"
heal: true

