# Add `-f deploy/compose.cuda.yaml` to give the generator a GPU. The host needs NVIDIA's container toolkit.
services:
  generator:
    build:
      args: {TORCH: cu130}
    environment:
      CAPTCHA_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
