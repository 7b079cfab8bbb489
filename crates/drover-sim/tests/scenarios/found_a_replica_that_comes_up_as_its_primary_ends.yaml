about: A replica comes up in the write that releases the primary. It is notified of the demotion all the same.
seed: 1
hosts: {"h1":"control","h2":"control","h3":"control","h4":"agent","h5":"agent"}
specs:
  - {"after_fence":"stay_off","crash_command":["crash"],"fence_probe":"1s","hold_for":"15s","kind":"Cluster","lease":"6s","placement":{"policy":"least_loaded"},"reboot_command":["reboot"],"rejoin_grace":"10s","restart_grace":"12s","retry_after":"20s"}
  - {"capacity":{"slots":"2"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","location":{"rack":"r2"},"name":"h3"}
  - {"capacity":{"slots":"3"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r1"},"name":"h4"}
  - {"capacity":{"slots":"3"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r2"},"name":"h5"}
  - {"evictable":true,"kind":"Service","name":"s0","needs":{"slots":"1"},"priority":1,"replicas":3,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk","params":{"demote":"stop","of":"{service}"}},"role":"promotable","timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}],"rollout":{"batch":2,"canary":1,"deadline":"5s","healthy_for":"1s"},"topology":"promotable"}
  - {"kind":"Service","name":"s1","needs":{"slots":"2"},"overrides":[{"hosts":["h1"],"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","{host}","1"],"env":{"PLACE":"special"}},"restarts":2,"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}]}],"placement":{"hosts":["h5","h4"],"requires":["s0"]},"priority":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk","migrate":true,"params":{"of":"{service}"}},"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}],"rollout":{"batch":1,"canary":1,"deadline":"5s","healthy_for":"0s"}}
  - {"after":["s1"],"kind":"Service","name":"s3","needs":{"slots":"2"},"overrides":[{"hosts":["h1"],"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","{host}","1"],"env":{"PLACE":"special"}},"restarts":0,"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}]}],"priority":1,"replicas":1,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"commands":{"provision":["make"]},"name":"data","ocf":{"agent":"sim:disk","params":{"of":"{service}"}},"shared":true,"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}],"rollout":{"batch":1,"canary":1,"deadline":"5s","healthy_for":"1s","on_failure":"rollback"},"topology":"flex"}
  - {"kind":"Group","level":"rack","members":["s0","s3"],"name":"g0","rule":"apart"}
script:
  - {"at":"15s","do":"power_off","host":"actor","skip":6,"when":"commit"}
  - {"at":"20s","do":"pause_host","host":"leader","when":"start"}
  - {"at":"29s","do":"hand_over_alone","host":"leader"}
until: "40591ms"
heal: true
