apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-Mistakes
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  kernelArgs: [quiet]
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/a
          mode: 644
          contents:
            source: https://admin:hunter2@example.com/a
        - path: /etc/b
          mode: 400
          contents:
            inline: hunter2
        - {path: /etc/c, contents: {inline: hunter2}, ownr: root}
    systemd:
      units:
        - name: a.service
          enabled: true
          contents: |
            [Service]
            ExecStrat=/bin/login hunter2
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 60-again
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  fips: false
  fips: false
  config:
    ignition: {version: 3.5.0}
    storage:
      files:
        - path: /etc/b
          contents: {inline: other}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 70-stray
  labels:
    machineconfiguration.openshift.io/role: wroker
    enabled: yes
spec:
  kernelType: fast
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
spec: {}
---
apiVersion: machineconfiguration.openshift.io/v1beta1
kind: MachineConfig
metadata: {name: 80-old}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: gpu}
spec:
  maxUnavailable: half
  pinnedImageSets: [{name: drivers}]
---
apiVersion: machineconfiguration.openshift.io/v1
kind: KubeletConfig
metadata: {name: elsewhere}
spec:
  machineConfigPoolSelector:
    matchLabels: {tier: gold}
  kubeletConfig:
    maxPodz: 100
---
apiVersion: refit.dev/v1
kind: RolloutPolicy
metadata: {name: worker}
spec:
  canary: {soak: soon}
---
apiVersion: v1
kind: Secret
stringData:
    user: admin
  password: hunter2
---
variant: openshift
version: 4.18.0
