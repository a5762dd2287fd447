//! A client's bytes in both directions, with a bound on the replies that it has not read.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

const BUFFER: usize = 16 * 1024;

/// A buffer that has grown past this is freed when the client falls idle.
const KEEP: usize = 4 * BUFFER;

/// How long a client may read nothing while the node waits for it.
const STALL: Duration = Duration::from_secs(10);

pub(crate) struct Socket<R, W> {
    reader: R,
    writer: W,
    pub(crate) input: BytesMut,
    pub(crate) output: BytesMut,
    /// Whether a buffer has grown past [`KEEP`].
    grown: bool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Socket<R, W> {
    pub(crate) fn new(reader: R, writer: W) -> Self {
        Self { reader, writer, input: BytesMut::new(), output: BytesMut::new(), grown: false }
    }

    /// Sends the replies and waits for more input. Returns false when there will be none.
    ///
    /// It reads even while the replies cannot be sent, because many clients write a whole
    /// pipeline before they read any of it.
    pub(crate) async fn exchange(&mut self) -> io::Result<bool> {
        let Self { reader, writer, input, output, grown } = self;
        input.reserve(if input.capacity() - input.len() < 1024 { BUFFER } else { 0 });
        *grown |= input.capacity().max(output.capacity()) > KEEP;
        let idle = *grown && input.is_empty();
        let send = async {
            while !output.is_empty() {
                send_some(writer, output).await?;
            }
            writer.flush().await?;
            if idle {
                tokio::time::sleep(Duration::from_secs(1)).await;
            } else {
                std::future::pending::<()>().await;
            }
            io::Result::Ok(())
        };
        tokio::select! {
            biased;
            sent = send => {
                sent?;
                (*input, *output, *grown) = Default::default();
                Ok(true)
            }
            read = reader.read_buf(input) => Ok(read? > 0),
        }
    }

    /// Sends until at most `limit` bytes are left.
    pub(crate) async fn send_down_to(&mut self, limit: usize) -> io::Result<()> {
        while self.output.len() > limit {
            timeout(STALL, send_some(&mut self.writer, &mut self.output)).await??;
        }
        Ok(())
    }

    /// Sends what is left and closes.
    pub(crate) async fn close(mut self) -> io::Result<()> {
        self.send_down_to(0).await?;
        timeout(STALL, self.writer.shutdown()).await??;
        // Closing with unread input resets the connection, and the last reply would be lost.
        let mut sink = tokio::io::sink();
        timeout(Duration::from_secs(1), tokio::io::copy(&mut self.reader, &mut sink)).await??;
        Ok(())
    }
}

/// A plain write, which costs the kernel less than the vectored one of `write_buf`.
async fn send_some(
    writer: &mut (impl AsyncWrite + Unpin),
    output: &mut BytesMut,
) -> io::Result<()> {
    let sent = writer.write(output).await?;
    output.advance(sent);
    if sent == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(()) }
}
