# Asks for the human check in front of an app on port 3000. It is for Traefik's file provider. Change the
# hostname and SITEKEY, and add your certificate resolver to each `tls`.
# captcha-server listens on port 8000, and needs CAPTCHA_TRUSTED_PROXIES=1.
http:
  routers:
    app:
      rule: Host(`app.example.com`)
      middlewares: [captcha]
      service: app
      tls: {}
    # The widget, and the route that sets the cookie. The dashboard is not under this path.
    # Traefik tries the longer rule first.
    captcha:
      rule: Host(`app.example.com`) && PathPrefix(`/.captcha/`)
      service: captcha
      tls: {}

  middlewares:
    captcha:
      forwardAuth:
        address: http://127.0.0.1:8000/protect/SITEKEY/check
        trustForwardHeader: false
        maxResponseBodySize: 65536

  services:
    app:
      loadBalancer:
        servers: [url: "http://127.0.0.1:3000"]
    captcha:
      loadBalancer:
        servers: [url: "http://127.0.0.1:8000"]
