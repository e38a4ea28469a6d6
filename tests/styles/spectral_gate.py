"""A denoiser that masks a spectrogram and turns it back into a waveform."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(32))
        self.gate = nn.Conv1d(17, 17, 3, padding=1)

    def forward(self, wave):
        spectrum = torch.stft(wave, 32, 8, window=self.window, return_complex=True)
        mask = self.gate(torch.log1p(spectrum.abs())).sigmoid()
        return torch.istft(spectrum * mask, 32, 8, window=self.window, length=wave.shape[-1])
