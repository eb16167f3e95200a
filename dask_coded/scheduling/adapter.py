def send_with_result(stamp, drift):
    pass
