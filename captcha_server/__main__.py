from captcha_server.cli import main

main()
