# Kernel parameters and a module for busy nodes. They take effect with no drain.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-kernel-tuning
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/sysctl.d/90-busy-nodes.conf
          contents:
            inline: |
              fs.inotify.max_user_instances = 8192
              fs.inotify.max_user_watches = 1048576
              vm.max_map_count = 262144
        - path: /etc/modules-load.d/iscsi.conf
          contents:
            inline: |
              iscsi_tcp
