from captcha_server.adversarial.least.search import least_noise as least_noise
