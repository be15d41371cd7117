<?php
// No library is needed. Run with `php -S 127.0.0.1:8080`.
if ($_SERVER['REQUEST_METHOD'] === 'POST') {
    $request = stream_context_create(['http' => [
        'method' => 'POST',
        'header' => 'Content-Type: application/x-www-form-urlencoded',
        'content' => http_build_query(['secret' => 'YOUR-SECRET', 'response' => $_POST['h-captcha-response'] ?? '']),
        'timeout' => 5,
    ]]);
    $reply = json_decode(file_get_contents('https://captcha.example.com/siteverify', false, $request), true);
    exit(($reply['success'] ?? false) === true ? 'Welcome' : 'Refused');
}
?>
<!doctype html>
<script src="https://captcha.example.com/1/api.js" async defer></script>
<form method="post">
  <div class="h-captcha" data-sitekey="YOUR-SITEKEY"></div>
  <button>Send</button>
</form>
