"""The source package leaves this module out. With a broker that runs already, nothing in it has to work."""


class ExternalService:
    def __init__(self, host, port):
        self.host, self.port = host, port


SpawnedService = None
