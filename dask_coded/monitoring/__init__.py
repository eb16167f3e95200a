"""This folder tells an operator what the plugin sees and does, and retires workers that stay bad.

There is one record, `Status`. On the scheduler, the `Monitor` brings it up to date every second or
two, and at once when a worker's state changes. It compares the record with the last one, and gives
each change a log line and an event. Everything else is a view of that record:

    watchdog, journal, keeper --> Monitor --> Status --> text      dc.status(), dask coded status
                                     |               --> html      notebooks, and the page /coded
                                     |               --> metrics   /metrics
                                     +--> a log line and an event for each change

record       defines `Status` and its parts
monitor      keeps the record, and announces its changes
survey       reads the states of workers and of waiting jobs from the plugin
stored       reads the state of stored data from the plugin
retirement   retires a worker that stays slow or frozen, once that harms nothing
summary      puts the record into the sentences and tables that the text and the HTML share
html         shows the record as HTML, and serves it on the dashboard
metrics      shows the record in Prometheus' format
queries      has `status`, by which a client gets the record
"""
