"""The evaluations that cut or change the saved texts of a solo result: takeover, monitor and reliance."""
