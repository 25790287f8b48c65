# One server, for Kubernetes 1.28 or later. docs/deployment.md says what to set before you apply it.
apiVersion: v1
kind: Service
metadata:
  name: thawbox
spec:
  # Each pod gets a name of its own too, as thawbox-0.thawbox.
  clusterIP: None
  selector:
    app.kubernetes.io/name: thawbox
  ports:
    - name: http
      port: 7329
      targetPort: http
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: thawbox
spec:
  serviceName: thawbox
  # More need a proxy that routes by a sandbox's id.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: thawbox
  template:
    metadata:
      labels:
        app.kubernetes.io/name: thawbox
    spec:
      nodeSelector:
        kubernetes.io/arch: amd64
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The preStop hook, then --drain for requests, then the storing of all sandboxes, with
      # --drain once more for any that fail at first. Those that are not stored by then are lost.
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # Set this to the group that owns /dev/kvm on your nodes: `stat -c %g /dev/kvm`.
        supplementalGroups: [993]
        fsGroup: 10001
        # Otherwise each start would open all of the store's files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # Says what the node lacks, and makes `default` before the first client has to wait for it.
        - name: prepare
          image: &image thawbox:latest
          command: [sh, -c, "thawbox doctor && thawbox eval -c pass"]
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources: &resources
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              # The server reads this limit, and keeps its sandboxes to three quarters of it.
              memory: 8Gi
              # A device plugin hands out /dev/kvm. A hostPath would need a privileged container.
              devices.kubevirt.io/kvm: "1"
          volumeMounts: &mounts
            - name: store
              mountPath: /var/lib/thawbox
            - name: scratch
              mountPath: /tmp
      containers:
        - name: server
          image: *image
          args:
            - serve
            - --listen=0.0.0.0:7329
            # The next pod finds the stored sandboxes by it. A pod's own name has a hyphen, as ids do.
            - --node=n$(POD_INDEX)
            - --drain=30s
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: THAWBOX_API_KEY
              valueFrom:
                secretKeyRef:
                  name: thawbox
                  key: api-key
          ports:
            - name: http
              containerPort: 7329
          startupProbe:
            httpGet: &health
              path: /health
              port: http
            periodSeconds: 1
            failureThreshold: 120
          # A server that drains has closed its port, so this fails from then on.
          readinessProbe:
            httpGet: *health
            periodSeconds: 5
            timeoutSeconds: 5
          # Guests can keep every core busy, and a restart interrupts them all. So this is patient.
          livenessProbe:
            httpGet: *health
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # New connections are still served while the cluster stops sending them.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext: *unprivileged
          resources: *resources
          volumeMounts: *mounts
      volumes:
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    # It must hold nameless files: ext4, XFS or Btrfs, and not NFS.
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
