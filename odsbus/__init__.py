from odsbus._errors import Error as Error
