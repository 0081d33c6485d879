# The image for Kubeflow and Vertex AI. TFX 1.21 needs the glibc of Debian 13, and TFDV a C++ compiler.
# For a GPU: docker build --build-arg ALSO='tensorflow[and-cuda]' .
FROM python:3.13-trixie
ARG ALSO=""
COPY . /source
RUN pip install --no-cache-dir "/source[tfx]" $ALSO && rm -rf /source
ENTRYPOINT ["nextclick"]
