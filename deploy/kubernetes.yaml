# One daemon, with a volume and a token. This file is checked against Kubernetes' schemas, but the
# project's checks do not apply it to a cluster. Push an image and name it below, and then:
#     kubectl create secret generic bnnd --from-literal=token="$(openssl rand -hex 32)"
#     kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: bnnd
spec:
  selector:
    app.kubernetes.io/name: bnnd
  ports:
    - name: http
      port: 8750
      targetPort: http
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bnnd
spec:
  serviceName: bnnd
  replicas: 1 # daemons share nothing, so a second would have other fits
  selector:
    matchLabels:
      app.kubernetes.io/name: bnnd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bnnd
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service would set BNND_PORT to a URL, which the daemon refuses.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: bnnd
          image: bnnd:latest # for a GPU, bnnd:cuda, with nvidia.com/gpu: 1 among the limits
          env:
            - name: BNND_THREADS
              valueFrom:
                resourceFieldRef:
                  resource: limits.cpu
            - name: BNND_QUOTA
              value: 18GB
          ports:
            - name: http
              containerPort: 8750
          resources:
            limits:
              cpu: "4"
              memory: 8Gi
          startupProbe:
            httpGet: {path: /v1/health, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /v1/health, port: http}
            timeoutSeconds: 5
          # A lost GPU fails this one. The restart mends that, and the jobs continue.
          livenessProbe:
            httpGet: {path: /v1/health, port: http}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: token, mountPath: /run/secrets/bnnd, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: token
          secret: {secretName: bnnd, defaultMode: 288} # 0440
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
