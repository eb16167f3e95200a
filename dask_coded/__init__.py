from dask_coded.errors import CodedWarning as CodedWarning
