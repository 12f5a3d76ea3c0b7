# Time servers and the time zone. Debian and Ubuntu keep chrony's file at /etc/chrony/chrony.conf.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-time
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/chrony.conf
          mode: 0644
          contents:
            inline: |
              server ntp1.example.com iburst
              server ntp2.example.com iburst
              driftfile /var/lib/chrony/drift
              makestep 1.0 3
              rtcsync
      links:
        - path: /etc/localtime
          target: ../usr/share/zoneinfo/UTC
